// Navigation. The address alone says what is shown, so links, Back and Reload always agree with the page.

libraries.charts(); // it takes longest, so it starts first
const study = expand(await unpack("study-data"));
const byId = (id) => document.getElementById(id);
const personNumbers = new Map(study.people.map((person, number) => [person, number]));
const shown = {}; // the address's values that are on the page
const cohortTitle = document.title;
let cohortScroll = 0;

/** Such as {direction, region, section} or {person, scan}. A bare #name is a section. */
function parseAddress(hash) {
  if (hash.length > 1 && !hash.includes("=")) return { section: hash.slice(1) };
  return Object.fromEntries(new URLSearchParams(hash.slice(1)));
}

function currentAddress() {
  return parseAddress(location.hash);
}

function go(address) {
  const hash = `#${new URLSearchParams(Object.entries(address).filter(([, value]) => value !== undefined))}`;
  if (hash === location.hash) show();
  else location.hash = hash;
}

function chooseRegion(region) {
  go({ direction: shown.direction, region, section: "regions" });
}

async function showDirection({ direction, region }) {
  const container = byId("direction");
  if (!container) return;
  const number = byId(`direction-${direction}`) ? Number(direction) : 0;
  const view = number === shown.direction ? container.view : expand(await unpack(`direction-${number}`));
  if (number !== shown.direction) await mount(container, view);
  shown.direction = number;
  if (byId("direction-choice")) byId("direction-choice").selectedIndex = number;
  const label = study.labels[region];
  container.querySelector("#region-choice").value = label ?? "";
  for (const element of container.querySelectorAll(".chosen-region")) element.textContent = label ?? "";
  container.classList.toggle("has-region", label !== undefined);
  if (region !== shown.region) container.querySelectorAll("[data-chart^=region_]").forEach(schedule);
  shown.region = region;
}

async function showPerson(number, scan) {
  const people = await unpack(`people-${Math.floor(number / study.people_in_a_block)}`);
  const { overview, scans } = people[number % study.people_in_a_block];
  const position = scans[scan] ? Number(scan) : 0;
  if (number !== shown.person) await mount(byId("person-overview"), expand(overview));
  if (number !== shown.person || position !== shown.scan) await mount(byId("scan"), expand(scans[position]));
  Object.assign(shown, { person: number, scan: position });
  if (byId("scan-choice")) byId("scan-choice").selectedIndex = position;
}

async function update() {
  const address = currentAddress();
  const cohort = byId("cohort");
  const number = cohort ? personNumbers.get(address.person) : 0;
  const isPerson = number !== undefined;
  const wasPerson = document.body.classList.contains("of-person");
  if (!wasPerson) cohortScroll = scrollY;
  if (isPerson) await showPerson(number, address.scan);
  else await showDirection(address);
  document.body.classList.toggle("of-person", isPerson);
  if (cohort && byId("person")) {
    byId("person-choice").selectedIndex = isPerson ? number + 1 : 0;
    byId("unknown-person").hidden = isPerson || address.person === undefined;
    document.title = isPerson ? `${address.person} · ${cohortTitle}` : cohortTitle;
    if (!byId("unknown-person").hidden) return scrollTo(0, 0);
  }
  if (address.section && byId(address.section)) byId(address.section).scrollIntoView();
  else if (isPerson !== wasPerson) scrollTo(0, isPerson ? 0 : cohortScroll);
}

let updates = Promise.resolve(); // one at a time, so that a slow one cannot overwrite a later one

function show() {
  updates = updates.then(update).catch(reportError);
}

// In a notebook's frame, a plain link to #name would load the notebook itself.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const address = parseAddress(link.getAttribute("href"));
  const { person, scan, direction, region } = currentAddress();
  if ("region" in address) chooseRegion(address.region || undefined);
  else if (address.person !== undefined || address.direction) go(address);
  else if (byId(address.section)?.closest("#cohort")) go({ direction: direction ?? (shown.direction || undefined), region, ...address });
  else go({ person, scan, ...address });
});

document.addEventListener("change", ({ target }) => {
  const { person, region } = currentAddress();
  if (target.id === "direction-choice") {
    const section = [...document.querySelectorAll("#direction section")].findLast((part) => part.getBoundingClientRect().top < innerHeight / 2);
    go({ direction: target.selectedIndex, region, section: section?.id ?? "regions" });
  } else if (target.id === "person-choice") {
    go(target.selectedIndex ? { person: study.people[target.selectedIndex - 1] } : { section: "people" });
  } else if (target.id === "scan-choice") {
    go({ person, scan: target.selectedIndex });
  } else if (target.id === "region-choice") {
    const typed = target.value.trim().toLowerCase();
    const exact = study.labels.indexOf(target.value);
    const element = exact >= 0 ? exact : study.labels.findIndex((label) => typed && typed.split(" ").every((word) => withSideInWords(label).toLowerCase().includes(word)));
    chooseRegion(element >= 0 ? element : undefined);
  }
});

for (const button of document.querySelectorAll("[data-copy]")) {
  button.onclick = async () => {
    getSelection().selectAllChildren(byId(button.dataset.copy)); // a notebook's frame may not copy
    await navigator.clipboard?.writeText(getSelection().toString()).then(() => (button.textContent = "Copied"), () => (button.textContent = "Selected"));
  };
}

for (const button of document.querySelectorAll("[data-picture]")) {
  button.onclick = () => {
    const characters = atob(button.closest("figure").querySelector("img").src.split(",")[1]);
    download(`${button.dataset.picture}.svg`, Uint8Array.from(characters, (c) => c.charCodeAt(0)), "image/svg+xml");
  };
}

addEventListener("hashchange", show);
addEventListener("pageshow", ({ persisted }) => persisted && show());
show();
if (byId("cohort")) await mount(byId("cohort"), expand(await unpack("cohort-data")));

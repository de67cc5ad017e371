"""Where, and how long after its onset, does one condition of a task differ from another?

python task.py RUNS TR [ATLAS]

RUNS holds each run's region series, and its `*_events.tsv`.
"""

import sys

import counterbold as cb

runs, tr, *atlas = sys.argv[1:]
blocks = cb.load(runs, events=runs, tr=float(tr), atlas=atlas or None)  # a scan for each event
train, test = blocks.split(test=0.3)  # by person, and never by block

classifier = cb.train_classifier(train)
result = cb.explainer().fit(train, classifier).explain(test)

summary = cb.summarize(result)
print(summary)
cb.export(result, "task", "report,maps,png", summary=summary)

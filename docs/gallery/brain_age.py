"""What would make a scan look three years older, with the signs of head motion left as they are?

python brain_age.py SERIES PARTICIPANTS [ATLAS]
"""

import sys

import counterbold as cb

series, participants, *atlas = sys.argv[1:]
cohort = cb.load(series, participants, "age", atlas=atlas or None)
train, test = cohort.split(test=0.3)

explainer = cb.explainer().fit(train, cb.train_regressor(train))
free = explainer.explain(test, change=3)
held = explainer.explain(test, change=3, hold="mean_fd")

# Children move more than adults, so a model of age may learn the motion. Did the edits use it?
for name, result in {"free": free, "held": held}.items():
    print(name, result, *cb.challenge(result, "nuisance_shift").verdict, sep="\n")
cb.export(held, "brain_age", "report,tables,png", label_name="age", label_units="years")

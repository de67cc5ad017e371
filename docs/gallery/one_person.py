"""Why does the model give this one person their diagnosis, and how little would change its mind?

python one_person.py SERIES PARTICIPANTS [ATLAS]
"""

import sys

import counterbold as cb

series, participants, *atlas = sys.argv[1:]
cohort = cb.load(series, participants, "diagnosis", atlas=atlas or None)
train, test = cohort.split(test=0.3)
explainer = cb.explainer().fit(train, cb.train_classifier(train))

# The others are explained too, so that the page can set this person beside them.
result = explainer.explain(test)
position = next(i for i, e in enumerate(result) if e.label == e.predicted == "autism")
explanation = result[position]
print(explanation.participant, explanation.probability_before, explanation.probability_after)
print(explanation.factors[["description", "value", "typical", "after", "share"]].to_string())
cb.report(result, "one_person.html", person=explanation.participant)

(fewest,) = explainer.explain(test[position : position + 1], fewest_regions=True)
print((fewest.region_change() > 0).sum(), "regions are enough.")

"""What would make a nilearn pipeline call an autistic person's scan a control's?

python tangent_pipeline.py SERIES PARTICIPANTS [ATLAS]
"""

import sys

from nilearn.connectome import ConnectivityMeasure
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import counterbold as cb

series, participants, *atlas = sys.argv[1:]
cohort = cb.load(series, participants, "diagnosis", atlas=atlas or None)
train, test = cohort.split(test=0.3)

# The pipeline computes the connectivity itself, so the counterfactuals are time series.
tangent = ConnectivityMeasure(kind="tangent", vectorize=True, discard_diagonal=True)
pipeline = make_pipeline(tangent, LogisticRegression())
pipeline.fit([scan.array for scan in train], train.labels)

classifier = cb.Classifier(pipeline)
classifier.people = train.people  # so that the report knows who was held out
result = cb.explainer().fit(train, classifier).explain(test)

print(result)
cb.export(result, "tangent_pipeline", "report,png")

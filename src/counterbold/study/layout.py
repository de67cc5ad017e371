"""The names of the files and folders inside a study's output folder."""

SETTINGS = "settings.json"
INDEX = "explained.json"  # lists the counterfactuals of the latest result

# Stored work
MODELS = "models"
ANATOMY = "models/anatomy.json"
REFERENCE = "models/reference.json"  # the user's atlas of anatomical names
COVARIATES = "models/covariates.json"  # a hash of those that the explainer was fitted with
CHECKPOINTS = "checkpoints"
COUNTERFACTUALS = "counterfactuals"
CHECKS = "checks"
REPLICATES = "replicates"
FINDINGS = "analyses/findings.json"

# For the user to read
REPORT = "report.html"
SCANS = "scans.tsv"
METRICS = "metrics.json"
RESULTS = "results"
PEOPLE = "people"  # the pages that `report --person` wrote
ANALYSES = "analyses"

# Hidden
LOCK = ".lock"
JOBS = ".jobs"
WORK = ".work"  # a comparison's models and counterfactuals

OUTPUTS = (
    CHECKS,
    RESULTS,
    ANALYSES,
    REPLICATES,
    MODELS,
    CHECKPOINTS,
    COUNTERFACTUALS,
    INDEX,
    REPORT,
    SCANS,
    METRICS,
)

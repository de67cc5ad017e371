"""The structures of the brain, as neuroimagers call them, and the broader terms that hold them."""

import re
from typing import NamedTuple

VISUAL = "visual cortex"
MOTOR = "motor cortex"
SOMATOSENSORY = "somatosensory cortex"
AUDITORY = "auditory cortex"
FUNCTIONAL_SYSTEMS = (VISUAL, MOTOR, SOMATOSENSORY, AUDITORY)
CEREBELLUM = "cerebellum"
BRAINSTEM = "brainstem"
VERMIS = "cerebellar vermis"
BELOW_THE_CORTEX = (CEREBELLUM, BRAINSTEM, "basal ganglia", "thalamus")  # systems
SMALL_STRUCTURES = ("amygdala", "nucleus accumbens")  # smaller than the parcels that hold them
IN_THE_MIDLINE = (BRAINSTEM, VERMIS)  # and so neither left nor right

# By system and structure, a pattern for its regions' names in AAL and CIFTI, without their side.
PATTERNS = {
    VISUAL: {
        "calcarine cortex": "Calcarine",
        "cuneus": "Cuneus",
        "lingual gyrus": "Lingual",
        "superior occipital gyrus": "Occipital_Sup",
        "middle occipital gyrus": "Occipital_Mid",
        "inferior occipital gyrus": "Occipital_Inf",
    },
    MOTOR: {"precentral gyrus": "Precentral", "supplementary motor area": "Supp_Motor_Area"},
    SOMATOSENSORY: {"postcentral gyrus": "Postcentral"},
    AUDITORY: {"transverse temporal gyrus": "Heschl"},
    "lateral prefrontal cortex": {
        "superior frontal gyrus": "Frontal_Sup(_2)?",
        "middle frontal gyrus": "Frontal_Mid(_2)?",
        "inferior frontal gyrus": "Frontal_Inf_(Oper|Tri|Orb|Orb_2)",
    },
    "medial prefrontal cortex": {
        "medial superior frontal gyrus": "Frontal_Sup_Medial",
        "ventromedial prefrontal cortex": "Frontal_Med_Orb",
    },
    "orbitofrontal cortex": {
        "orbitofrontal cortex": "OFC(med|ant|post|lat)",
        "gyrus rectus": "Rectus",
        "subcallosal cortex": "Olfactory",
    },
    "cingulate cortex": {
        "anterior cingulate cortex": "ACC_(sub|pre|sup)|Cingul(ate|um)_Ant",
        "middle cingulate cortex": "Cingul(ate|um)_Mid",
        "posterior cingulate cortex": "Cingul(ate|um)_Post",
    },
    "parietal cortex": {
        "superior parietal lobule": "Parietal_Sup",
        "inferior parietal lobule": "Parietal_Inf",
        "supramarginal gyrus": "SupraMarginal",
        "angular gyrus": "Angular",
    },
    "temporal cortex": {
        "superior temporal gyrus": "Temporal_Sup",
        "middle temporal gyrus": "Temporal_Mid",
        "inferior temporal gyrus": "Temporal_Inf",
        "temporal pole": "Temporal_Pole_(Sup|Mid)",
    },
    "medial temporal lobe": {
        "hippocampus": "Hippocampus",
        "parahippocampal gyrus": "ParaHippocampal",
        "amygdala": "Amygdala",
    },
    "basal ganglia": {
        "caudate nucleus": "Caudate",
        "putamen": "Putamen",
        "pallidum": "Pallidum",
        "nucleus accumbens": "N_Acc|Accumbens",
    },
    CEREBELLUM: {
        "cerebellar crus I": "Cerebell?um_Crus1",
        "cerebellar crus II": "Cerebell?um_Crus2",
        "cerebellar lobule III": "Cerebell?um_3",
        "cerebellar lobule IV–V": "Cerebell?um_4_5",
        "cerebellar lobule VI": "Cerebell?um_6",
        "cerebellar lobule VIIb": "Cerebell?um_7b",
        "cerebellar lobule VIII": "Cerebell?um_8",
        "cerebellar lobule IX": "Cerebell?um_9",
        "cerebellar lobule X": "Cerebell?um_10",
        VERMIS: r"Vermis[_\d]+",
        CEREBELLUM: "Cerebellum",
    },
    "": {  # each of these is its own broader term
        "insula": "Insula",
        "Rolandic operculum": "Rolandic_Oper",
        "paracentral lobule": "Paracentral_Lobule",
        "precuneus": "Precuneus",
        "fusiform gyrus": "Fusiform",
        "thalamus": r"Thalamus|Thal_[a-z]{2,3}",
        "ventral diencephalon": "Diencephalon_Ventral",
        BRAINSTEM: "Brain_?stem|VTA|SN_p[cr]|Red_N|LC|Raphe_[DM]",
    },
}
ANATOMICAL_WORDS = re.compile(
    "frontal|pariet|temporal|occipit|central|cingul|insula|opercul|cune[au]|calcarine|lingual|"
    "fusiform|angular|marginal|heschl|gyrus|sulcus|cortex|thalam|hippocamp|amygdal|caudate|"
    r"putamen|pallid|accumbens|cerebel|vermis|brain\W?stem|motor.area",
    re.IGNORECASE,
)


class Structure(NamedTuple):
    """A part of the brain, on either side."""

    name: str  # such as "precentral gyrus"
    system: str  # a broader term, such as "motor cortex"; else the name again


def structure_called(code: str) -> Structure | None:
    """Translate a name of AAL or CIFTI that has lost its side, such as Frontal_Sup."""
    for system, patterns in PATTERNS.items():
        for name, pattern in patterns.items():
            if re.fullmatch(pattern, code.replace(" ", "_"), re.IGNORECASE):
                return Structure(name, system or name)
    return None


def is_anatomical(name: str) -> bool:
    """Whether a region's name spells out its anatomy, as Thalamus_L does and THAL_d does not."""
    return bool(ANATOMICAL_WORDS.search(name))

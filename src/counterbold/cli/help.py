"""A command's help, with its options in groups and the usual ones first."""

from typing import Any

from typer.core import TyperCommand

# Options by their flags, without the dashes.
GROUPS = {
    "Most studies need only these": "participants label out atlas classifier folds help",
    "Reading the files": "kind measure layout variable select mask events lag tr confounds "
    "standardize no-standardize cache columns networks reference-atlas",
    "People and labels": "label-type roles test split",
    "Your own model": "classes input covariates weights model-layout model-window model-output "
    "trust",
    "The question": "target change tolerance hold alternatives fewest-regions fewest-connections "
    "freeze-regions freeze-frames only-network",
    "The method": "method strength set prior fine-tune preset minutes max-steps seed",
    "Maps as images": "draw size surface",
    "Tests and controls": "controls adjust null permutations contrast",
    "Hardware and clusters": "device precision jobs slurm sbatch devices nodes",
}
OTHERS = "Other options"


class GroupedCommand(TyperCommand):
    """A command with too many options for one list."""

    def format_options(self, context: Any, formatter: Any) -> None:
        """Write the arguments, and then each group of which the command has any option."""
        arguments, options = [], {}
        for parameter in self.get_params(context):
            record = parameter.get_help_record(context)
            if parameter.param_type_name == "argument":
                arguments.append(record)
            else:
                options[parameter.opts[0].removeprefix("--")] = record
        sections = {"Arguments": arguments}
        for title, flags in GROUPS.items():
            sections[title] = [options.pop(flag) for flag in flags.split() if flag in options]
        sections[OTHERS] = list(options.values())
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)

"""Label Studio's own JSON for classification, where a choice is the class of a whole image."""

from functools import partial

from anydet.datasets.formats import LabelFormat, Reading, register_format
from anydet.datasets.formats.label_studio.tasks import annotated_tasks, exports
from anydet.datasets.formats.parsing.text_files import located_errors
from anydet.datasets.tree import Source
from anydet_runtime.errors import first_few


def read(source: Source, reading: Reading) -> None:
    """Add the image of each task, with its choice. `data.class_attribute` picks one question."""
    builder, question = reading.builder, reading.settings.class_attribute
    for task, file in annotated_tasks(source, reading):
        with located_errors(task.path, f"task {task.id}", task.route):
            answers = {
                result.get("from_name"): result["value"]["choices"]
                for result in task.results or ()
                if result.get("value", {}).get("choices")
                and question in (None, result.get("from_name"))
            }
            classes = [choice for choices in answers.values() for choice in choices]
            if len(answers) > 1:
                raise ValueError(
                    f"it answers {first_few(list(answers))}: set data.class_attribute to one"
                )
            if len(classes) > 1:
                raise ValueError(
                    f"it has the classes {first_few(classes)}, and a classifier learns one"
                )
            builder.add_classified_image(task.id, file, classes)


discover = partial(exports, of_choices=True)
register_format(
    LabelFormat("label_studio_choices", discover, read, has_boxes=False, single_file=True)
)

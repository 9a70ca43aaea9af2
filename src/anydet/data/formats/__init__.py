"""One reader per label format.

A reader is a module with two functions:

    discover(tree: Tree) -> list[Source]
    read(source: Source, images: ImageFinder, builder: IndexBuilder) -> None
"""

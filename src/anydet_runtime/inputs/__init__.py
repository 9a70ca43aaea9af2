"""From files to upright RGB images: photos, deep pixels, stacks and videos."""

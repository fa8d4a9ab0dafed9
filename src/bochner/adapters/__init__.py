"""bochner behind other tools' interfaces."""

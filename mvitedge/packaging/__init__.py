"""What an app's developer copies in. Users' text goes only into JSON and model metadata, never into source files."""

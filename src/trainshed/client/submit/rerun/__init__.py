"""Works out what `trainshed rerun` changes: the settings, and the code that has been edited since."""

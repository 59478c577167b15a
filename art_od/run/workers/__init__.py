"""The work on models, in this process or on Ray. Nothing here touches a file of the run."""

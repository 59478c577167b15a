"""Study files, and those that come with art-od."""

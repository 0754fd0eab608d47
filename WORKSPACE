workspace(name = "tfext_workspace")

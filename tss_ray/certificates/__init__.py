"""Each module here turns votes into a verdict. The model is seen only through `votes.Voter`."""

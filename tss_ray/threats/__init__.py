"""A threat and a noise, checked against the registry; their floors; and the smoothed classifier's sampling."""

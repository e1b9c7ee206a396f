"""What lasts of a federation: its roster, its folders, its set-up and a site's policy."""

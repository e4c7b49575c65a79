"""Each kind of work as a race: jaxreg's calls, its peers, and the check that all of them must pass."""

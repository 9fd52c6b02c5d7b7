from proflens.base.measures import FREE_THREADED

collect_ignore_glob = [] if FREE_THREADED else ["test_*.py"]

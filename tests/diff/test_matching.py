import random

from handmade import line

from proflens.analysis.diff.matching import match_lines


def lines(*texts, file="/a/job.py", function="f"):
    return [line(n, function, 1, source=text, file=file) for n, text in enumerate(texts, 1)]


def test_spacing_and_comments_are_no_change_but_a_hash_in_a_string_is():
    before = lines("a = f('#1')", "a = f('#2')")
    assert match_lines(before, lines("    a=f('#2')  # why", "a = f( '#1' )", file="/b/x.py")) == {0: 1, 1: 0}


def test_a_repeated_line_keeps_its_neighbours():
    before = lines("a()", "x = relu(x)", "b()")
    after = lines("c()", "x = relu(x)", "d()", "a()", "x = relu(x)", "b()")
    assert match_lines(before, after) == {3: 0, 4: 1, 5: 2}


def test_a_rewritten_line_between_kept_ones_is_an_edit():
    assert match_lines(lines("a()", "x = 1", "b()"), lines("a()", "del y[z]", "b()")) == {0: 0, 1: 1, 2: 2}


def test_unlike_lines_in_other_places_are_removed_and_added():
    before = lines("a()", "x = 1", "b()", "c()", "d()")
    assert match_lines(before, lines("a()", "b()", "c()", "del y[z]", "d()")) == {0: 0, 1: 2, 2: 3, 4: 4}


def test_files_of_one_name_stay_apart_in_another_checkout():
    def tree(root, *packages):
        return [row for name in packages for row in lines("a", "run()", "b", file=f"{root}/{name}/util.py")]

    pairs = match_lines(tree("/base", "p", "q"), tree("/head", "q"))
    assert pairs[1] == 4


def test_any_shuffle_of_distinct_lines_is_undone():
    for seed in range(50):
        rng = random.Random(seed)
        texts = [f"v{n} = g({rng.randrange(5)})" for n in range(20)]
        order = rng.sample(range(20), 20)
        after = lines(*(texts[n] for n in order), file="/b/renamed.py", function="moved")
        assert match_lines(lines(*texts), after) == dict(enumerate(order))

"""What the page works out for itself, against the terminal's code."""

import random
from dataclasses import replace

from browsing import expect, needs_browser
from handmade import MS, built, call, job
from page_profiles import model
from running import FULL

from proflens import ProflensError
from proflens.analysis.torch.selectors import select
from proflens.wording import units

pytestmark = needs_browser

TYPE_EACH = """async (selectors) => {
  const box = document.querySelector("input[type=search]");
  const answers = [];
  for (const selector of selectors) {
    box.value = selector;
    box.dispatchEvent(new Event("input"));
    await new Promise((done) => setTimeout(done));
    const [rows, status] = [document.querySelectorAll(".selected"), document.querySelector("[role=status]")];
    answers.push([box.ariaInvalid === "true", rows.length, status.textContent]);
  }
  return answers;
}"""


def test_any_selector_is_refused_answered_and_corrected_as_in_the_terminal(show):
    tables, draw = replace(job(), modules=model()), random.Random(0)
    words = ["Block", "Linear", "ReLU", "*", "#fc1", "#2", "blocks.*.fc*", "root.head", ":first-child"]
    words += ["linear", "Lineer", "#fc3", "blocks.9", "Conv2d", ":nth-child(odd)", ":not(ReLU, #head)"]
    joints = [" ", " > ", ", ", "; ", " + ", " ~ "]
    selectors = [
        ":not(Block",
        "Block)",
        "Lin*",
        "2",
        "Block,",
        "Block;;",
        ", Block",
        "Block*",
        "> Block",
        ":not()",
    ]
    selectors += [":nth-child(2 of Block)", ":nth-child(x)", ":first-child Block", ".fc1", "Linear#head", "#"]
    for _ in range(120 if FULL else 15):
        pairs = [(draw.choice(words), draw.choice(joints)) for _ in range(draw.randint(1, 3))]
        selectors.append("".join(word + joint for word, joint in pairs[:-1]) + pairs[-1][0])

    answers = show(tables, "view=modules").evaluate(TYPE_EACH, selectors)
    for selector, (is_refused, rows, status) in zip(selectors, answers, strict=True):
        try:
            chosen = select(tables, selector)
        except ProflensError as error:
            cause, _, misses = str(error).partition("no module matches ")
            assert (is_refused, rows) == (bool(cause), 0), selector
            assert all(miss in status for miss in misses.split(" or ")), selector
        else:
            assert (is_refused, rows) == (False, sum(module.selected for module in chosen.modules)), selector
            assert status.partition("Slowest")[2].partition("s. ")[2] == " ".join(chosen.notices), selector


def test_the_box_begins_with_what_select_chose(show):
    page = show(select(replace(job(), modules=model()), "#head, ReLU"))
    expect(page.get_by_label("Selector")).to_have_value("ReLU, root.head")
    expect(page.get_by_role("status")).to_contain_text("Selected: 5 modules. Total: 18.0 ms")


def test_a_closed_branch_hides_no_match(show):
    page = show(replace(job(), modules=model()), "view=modules&siblings=all")
    page.get_by_role("button", name="blocks: ModuleList").click()
    expect(page.locator("tbody tr")).to_have_count(4)
    page.get_by_label("Selector").fill("*")
    expect(page.locator(".selected")).to_have_count(20)


def test_times_and_counts_at_the_edges_of_their_units(show):
    times = [999, 1000, 9995, 99_949, 999_499, 999_500, 1125 * MS, 999_499 * MS, 999_500 * MS]
    times += [3_599_999 * MS, 3_600_000 * MS, 1000 * 3_600_000 * MS]
    counts = [1, 999, 1000, 999_999, 10**6, 1_234_567, 999_499_999, 999_500_000, 10**12, 10**15, 12, 13]
    calls = (
        call(n + 1, None, f"f{n}", time_ns=ns, self_ns=ns, count=count)
        for n, (ns, count) in enumerate(zip(times, counts, strict=True))
    )
    page = show(built(*calls), "view=calls&search=f")
    expect(page.locator("tbody td:nth-child(1)")).to_have_text(list(map(units.duration, times)))
    expect(page.locator("tbody td:nth-child(4)")).to_have_text(list(map(units.count, counts)))

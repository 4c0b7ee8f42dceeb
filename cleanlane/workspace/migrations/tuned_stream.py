"""Converts a stored tuning of formats 1 to 4 into format 5, in memory.

The tuning's folder is left as it is.
"""

from dataclasses import replace
from typing import Any

from cleanlane.health.profile import Profile
from cleanlane.io.csv.delimited import read_delimited
from cleanlane.schema.fingerprints import fingerprints
from cleanlane.schema.model import Schema
from cleanlane.steps.learned.forest import Forest
from cleanlane.steps.learned.trees import Trees
from cleanlane.workspace.migrations.health_records import current_profile
from cleanlane.workspace.plain import Arrays, from_plain, to_plain

# Up to format 4, trees were stored as LightGBM's text, and referred to their features by position in these lists.
_DETECTOR_FEATURES = """
    column gain_against_rivals gain_per_reading_against_rivals gain gain_over_noise gain_over_energy_left
    gain_per_reading surprise_ratio jump jump_over_moves jump_over_repaired_jump jump_over_roughness jump_symmetry
    trailing_zeros below_range above_range stuck_length kind log_factor energy repaired_energy repaired_surprise
    repair_size repaired_jump signed_repair_size from_reference repaired_from_reference roughness repaired_roughness
    reference_roughness level repaired_level level_gain repaired_outside_range from_peers repaired_from_peers
    noise_around moves_around length lacking_neighbours gap_to_neighbours neighbour_error resting_values starts_at_zero
    usual_decimals others_move_at_start others_move_at_end others_repeat others_refilled
"""
_ALTERNATIVES = "line nearer_neighbour by_peers as_day_before as_day_after"
_FILL_FEATURES = """
    column rows_since rows_until depth width time_of_day standard_estimate estimate others_missing partner_1_missing
    {alternatives} before after second_before third_before second_after third_after day_before day_after {bends}
    {values} partner_1_next_step partner_1_last_step blend
"""


def upgraded(content: dict[str, Any], arrays: Arrays, excerpt: bytes) -> dict[str, Any]:
    """Return the content of an older `lanes.json` in the current format.

    Any new arrays are added to `arrays`. `excerpt` is the stored end of the sample as CSV, from which a tuning of
    format 1 gets its columns' fingerprints, the statistical summaries by which renamed columns are recognised.
    """
    content = {"prints": [], "profile": None, "keys": []} | content
    if content["format"] == 1 and excerpt:
        schema = from_plain(Schema, content["schema"], arrays)
        content["prints"] = to_plain(list(fingerprints(read_delimited(excerpt, schema.names), schema).values()), arrays)
    if content["profile"]:
        content["profile"] = to_plain(current_profile(from_plain(Profile, content["profile"], arrays)), arrays)
    return content | {"lanes": [_upgraded_lane(lane, arrays) for lane in content["lanes"]]}


def profile_from_excerpt(excerpt: bytes, schema: Schema) -> Profile:
    """Learn and return a health profile from `excerpt`, the stored end of a stream's sample as CSV.

    A profile records the sensors' normal behaviour, against which the health tests judge readings. A stream that was
    stored before format 3 needs this, because it has no profile of its own.
    """
    from cleanlane.health.fitting.learning import learn_profile

    schema = replace(schema, aliases=())
    return replace(learn_profile(schema.read(read_delimited(excerpt, schema.names)), schema), has_frames=False)


def _upgraded_lane(lane: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    lane = {"kept": None, "doubts": None, "is_keyed": False} | lane
    if lane["kept"]:
        lane["kept"]["lane"] = _upgraded_lane(lane["kept"]["lane"], arrays)
    for stage in lane["steps"]:
        state = stage["state"]
        if stage["step"] == "fault_by_trees":
            state["norms"] = state.pop("habits")
            state["trees"] = _named_trees(state["trees"], _DETECTOR_FEATURES, arrays)
        elif stage["step"] == "fill_by_trees":
            state["model"] = state.pop("guide")
            state["alternatives"] = _ALTERNATIVES.split()
            partners = range(1, arrays[state["model"]["partners"]["array"]].shape[1] + 1)
            bends, values = (" ".join(f"partner_{number}_{what}" for number in partners) for what in ("bend", "value"))
            features = _FILL_FEATURES.format(alternatives=_ALTERNATIVES, bends=bends, values=values)
            state["trees"] = _named_trees(state["trees"], features, arrays)
    return lane


def _named_trees(stored: dict[str, Any], features: str, arrays: Arrays) -> Any:
    """Convert trees that were stored as LightGBM's text into the current stored form, with named features.

    `features` lists the names in their old order, separated by whitespace.

    Feature values are now rounded, so an old split between values that round alike sends them all one way. Such a split
    only separated noise, and so the trees need no refit.
    """
    text = arrays[stored["text"]["array"]].tobytes().decode()
    return to_plain(Trees(tuple(features.split()), Forest.parse(text)) if text else Trees.none(), arrays)

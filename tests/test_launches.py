from benchmarks.accelerator.launches import count_launches

HLO = """
%fused (p: f32[2]) -> f32[2] {
  ROOT %copy.9 = f32[2]{0} copy(%p)
}

%body (p: (s32[], f32[2])) -> (s32[], f32[2]) {
  %one = f32[2]{0} fusion(%x), kind=kLoop, calls=%fused
  %two = (f32[2]{0}, s8[4]{0}) custom-call(%one), custom_call_target="__cublas$gemm"
  ROOT %tuple = (s32[], f32[2]{0}) tuple(%n, %two)
}

ENTRY %main (p: f32[2]) -> f32[2] {
  %fixed = (s32[], f32[2]{0}) while(%t), body=%body, backend_config={"known_trip_count":{"n":"7"}}
  %open = (s32[], f32[2]{0}) while(%fixed), condition=%test, body=%body
  ROOT %sorted = f32[2]{0} sort(%open), to_apply=%fused
}
"""


def test_a_loop_launches_its_kernels_at_every_turn_and_a_fusion_is_one():
    assert count_launches(HLO, unknown_turns=3) == {"fusion": 10, "custom-call": 10, "sort": 1}

from tilewright.runtime.cpu import FEATURES, cpu_features
from tilewright.targets import TARGETS, host


def test_llvm_finds_the_same_instructions():
    assert host().features & FEATURES <= cpu_features()
    assert "neon" in cpu_features() or cpu_features() <= host().features


def test_a_loader_can_check_for_all_that_a_named_target_uses():
    assert all(target.features <= FEATURES for target in TARGETS.values())

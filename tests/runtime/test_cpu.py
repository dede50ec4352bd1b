from llvmlite import binding

from tilewright.runtime.cpu import FEATURES, cpu_features
from tilewright.targets import TARGETS


def test_llvm_finds_the_same_instructions():
    """On aarch64 it knows fewer of them."""
    found = {name: on for name, on in binding.get_host_cpu_features().items() if name in FEATURES}
    assert found and found == {name: name in cpu_features() for name in found}


def test_a_loader_can_check_for_all_that_a_named_target_uses():
    assert all(target.features <= FEATURES for target in TARGETS.values())

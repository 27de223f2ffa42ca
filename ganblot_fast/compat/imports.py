"""Answers another project's imports of its ops with the adapters."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from ganblot_fast.compat import basicsr, nvlabs, rosinality
from ganblot_fast.compat.workers import repeat_in_workers
from ganblot_fast.ops.checks import check_choice


class _Package(NamedTuple):
    name: str
    modules: dict[str, dict[str, Any]]
    exports: tuple[str, ...] = ()  # the modules whose names the package repeats

    def claims(self, name: str, spec: ModuleSpec | None) -> bool:
        """Whether `name` is this package or a vendored copy. Unrelated ones are called `op` too."""
        if name == self.name:
            return True
        files = (Path(at, f"{module}.py") for at in _folders(spec) for module in self.modules)
        return self.ends(name) and ("stylegan" in name.lower() or any(map(Path.exists, files)))

    def ends(self, name: str) -> bool:
        return f".{name}".endswith(f".{self.name}")


_FAMILIES = {
    "nvlabs": [_Package("torch_utils.ops", nvlabs.MODULES)],
    "rosinality": [_Package("op", rosinality.MODULES, ("fused_act", "upfirdn2d"))],
    "basicsr": [
        _Package("basicsr.ops.fused_act", basicsr.FUSED_ACT, ("fused_act",)),
        _Package("basicsr.ops.upfirdn2d", basicsr.UPFIRDN2D, ("upfirdn2d",)),
    ],
}


def install(ops: str) -> None:
    """Make later imports of the ops of "nvlabs", "rosinality" or "basicsr" resolve to ours."""
    check_choice("ops", ops, _FAMILIES)
    for package in _FAMILIES[ops]:
        for name in filter(package.ends, list(sys.modules)):
            spec = getattr(sys.modules[name], "__spec__", None)
            if package.claims(name, spec) and not (spec and isinstance(spec.loader, _Folder)):
                raise RuntimeError(
                    f"compat.install({ops!r}) came too late: call it before {name} is imported"
                )
    if not any(isinstance(finder, _Finder) and finder.ops == ops for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder(ops))
        repeat_in_workers(install, ops)


def _folders(spec: ModuleSpec | None) -> list[str]:
    return list((spec and spec.submodule_search_locations) or ())


class _Finder(MetaPathFinder):
    def __init__(self, ops: str) -> None:
        self.ops = ops

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        parent, _, last = name.rpartition(".")
        folder = getattr(sys.modules.get(parent), "__loader__", None)
        if isinstance(folder, _Folder) and last in folder.package.modules:
            return ModuleSpec(name, _File(folder.package.modules[last]))
        for package in _FAMILIES[self.ops]:
            if package.ends(name) and package.claims(name, own := self._own(name, path)):
                spec = ModuleSpec(name, _Folder(package, own))
                spec.submodule_search_locations = _folders(own)  # a fork's other files stay
                return spec
            if package.name.startswith(f"{name}.") and self._own(name, path) is None:
                return ModuleSpec(name, _File({}), is_package=True)
        return None

    @staticmethod
    def _own(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """What the import would find without us."""
        others = (finder for finder in sys.meta_path if not isinstance(finder, _Finder))
        return next(filter(None, (finder.find_spec(name, path) for finder in others)), None)


class _File(Loader):
    def __init__(self, names: dict[str, Any]) -> None:
        self.names = names

    def exec_module(self, module: ModuleType) -> None:
        for name, value in self.names.items():
            if isinstance(value, type):
                # A pickle then names the other project's class, and loads without us.
                value = type(name, (value,), {"__module__": module.__name__})
            setattr(module, name, value)


class _Folder(Loader):
    def __init__(self, package: _Package, own: ModuleSpec | None) -> None:
        self.package, self.own = package, own

    def exec_module(self, module: ModuleType) -> None:
        for file, names in self.package.modules.items():
            source = import_module(f"{module.__name__}.{file}")
            if file in self.package.exports:
                vars(module).update({name: getattr(source, name) for name in names})

        def look_further(name: str) -> Any:
            """A fork's `__init__.py` runs only if someone wants a name that it added."""
            if name.startswith("__") or self.own is None or self.own.loader is None:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            del module.__getattr__
            self.own.loader.exec_module(module)
            return getattr(module, name)

        vars(module).update(__getattr__=look_further, __file__=self.own and self.own.origin)

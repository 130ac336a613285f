"""What a source holds and where it runs, as JSON."""

from collections import Counter
from dataclasses import fields
from typing import Any, get_args

from gpufacts._compat.code import CodeFile, ImageKind, InstalledPackage
from gpufacts._compat.result import Compatibility, DeviceCode
from gpufacts._compat.torch_builds import TorchBuild, install_command
from gpufacts._compat.verdict import CompatVerdict
from gpufacts._core.jsonform import json_document
from gpufacts._core.version import Version


def code_json(code: DeviceCode) -> dict[str, Any]:
    return json_document(_code_fields(code))


def compat_json(result: Compatibility) -> dict[str, Any]:
    return json_document(_code_fields(result) | _verdict_fields(result))


def _code_fields(code: DeviceCode) -> dict[str, Any]:
    return {
        "source": code.source,
        "kind": code.kind,
        "python": _text(code.python),
        "system": code.system,
        "torch_version": code.torch_version,
        "runs": None,
        "gpus": [],
        "packages": [_package_json(package) for package in code.packages],
        "builds": [_build_json(build) for build in code.builds],
        "torch_cuda": _text(code.torch_cuda),
        "files": [_file_json(file) for file in code.files],
        "unread": code.unread,
        "notes": code.notes,
    }


def _verdict_fields(result: Compatibility) -> dict[str, Any]:
    return {
        "runs": result.runs,
        "drivers": result.drivers,
        "gpus": [_verdict_json(verdict) for verdict in result.verdicts],
        "builds": [
            _build_json(variant.build)
            | {"runs": variant.runs, "gpus": list(map(_verdict_json, variant.verdicts))}
            for variant in result.build_verdicts
        ],
        "build": result.build and str(result.build),
        "install_command": result.install_command,
    }


def _text(version: Version | None) -> str | None:
    return version and str(version)


def _file_json(file: CodeFile) -> dict[str, Any]:
    alike = Counter((module.images, module.empty) for module in file.modules)
    return {
        "name": file.name,
        "kind": file.kind,
        "cuda": _text(file.cuda),
        "platform": file.platform and file.platform.tag,
        **{kind: file.images(kind) for kind in get_args(ImageKind)},
        "ptx_isa": _text(file.ptx_isa),
        "modules": [
            {"count": count, "images": list(map(str, images)), "empty": empty}
            for (images, empty), count in alike.most_common()
        ],
    }


def _package_json(package: InstalledPackage) -> dict[str, Any]:
    return {
        "name": package.name,
        "version": package.version,
        "cuda": _text(package.cuda),
        "optional_for": package.optional_for,
        "files": [file.name for file in package.files],
        "unread": package.errors,
    }


def _build_json(build: TorchBuild) -> dict[str, Any]:
    return {
        "name": str(build),
        "version": build.version,
        "cuda": str(build.cuda),
        "python": build.python,
        "architectures": build.architectures,
        "pypi_platforms": build.pypi_platforms,
        "install_command": build.install_command,
    }


def _verdict_json(verdict: CompatVerdict) -> dict[str, Any]:
    return {field.name: getattr(verdict, field.name) for field in fields(verdict)} | {
        "host": verdict.host.tag or None,
        "library_cuda": _text(verdict.library_cuda),
        "library_cudas_that_run": list(map(str, verdict.library_cudas_that_run)),
        "cuda_needed": _text(verdict.cuda_needed),
        "driver_cuda": _text(verdict.driver_cuda),
        "install_command": verdict.torch_build and install_command(verdict.torch_build),
        "packages": [
            _verdict_json(judged.verdict)
            | _package_json(judged.package)
            | {"counts": judged.counts}
            for judged in verdict.packages
        ],
    }

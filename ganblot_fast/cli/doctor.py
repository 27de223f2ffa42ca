"""`ganblot doctor`."""

import typer

_MEND = """\
To mend it, install a C++17 compiler (Debian or Ubuntu: apt install g++; macOS: xcode-select
--install), then install again from the source folder, with -v to see the compiler's messages:
    pip install -v --force-reinstall --no-deps --no-cache-dir ."""


def doctor() -> None:
    """Show which kernels run on this machine, and why."""
    import torch

    from ganblot_fast.ops import cpu_backend

    typer.echo(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    if failure := cpu_backend.load_failure():
        typer.echo(f"CPU: the slower PyTorch reference, because {failure}.\n{_MEND}")
    else:
        typer.echo(f"CPU: compiled kernels ({cpu_backend.instruction_sets()[-1]})")
    if torch.cuda.is_available():
        typer.echo(
            f"GPU: the PyTorch reference on {torch.cuda.get_device_name()}. The Triton kernels are "
            'checked in simulation only, and run only under backend("triton").'
        )
    else:
        typer.echo("GPU: none found")

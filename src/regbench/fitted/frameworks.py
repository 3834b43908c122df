"""Recognise and call the objects of PyTorch, Keras and scikit-learn without importing them."""

from __future__ import annotations

import copy
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from regbench.arrays import get_precision, is_sparse
from regbench.errors import InputError


def inherits_from(value: Any, *module_prefixes: str) -> bool:
    """Whether `value`, a class or an instance, has a base class from one of these modules."""
    bases = (value if inspect.isclass(value) else type(value)).__mro__
    prefixes = tuple(f"{prefix}." for prefix in module_prefixes)
    return any(f"{base.__module__}.".startswith(prefixes) for base in bases)


def is_keras_model(value: Any) -> bool:
    return inherits_from(value, "keras.src.layers", "keras.src.engine", "tf_keras")


def is_torch_module(value: Any) -> bool:
    return inherits_from(value, "torch.nn.modules") and not is_keras_model(value)


def is_statsmodels_result(value: Any) -> bool:
    return inherits_from(value, "statsmodels") and hasattr(value, "params")


def is_own_model(value: Any) -> bool:
    """Whether `value` is a result of `regbench.fit_linear_model`."""
    return inherits_from(value, "regbench.solvers.linear_model")


def count_statsmodels_coefficients(result: Any) -> int:
    """Return the length of `result.params` without a negative binomial's final `alpha`, 1 / θ."""
    has_alpha = any(c.__name__.startswith("NegativeBinomial") for c in type(result.model).__mro__)
    return len(result.params) - (int(result.model.k_extra) if has_alpha else 0)


def get_statsmodels_names(result: Any) -> list[str]:
    """Return the coefficients' names, or an empty list if the model was fitted to an array."""
    exog, names = result.model.data.orig_exog, getattr(result.params, "index", ())
    if exog is not None:  # None after `remove_data`
        names = result.model.data.param_names if hasattr(exog, "items") else ()
    return list(map(str, names))[: count_statsmodels_coefficients(result)]


def call_statsmodels_predict(result: Any, rows: Any, transform: bool = True) -> Any:
    """Predict with no offset. NegativeBinomialP would add that of the fit to any `rows`."""
    zeros = (
        {"offset": 0, "exposure": 1} if type(result.model).__name__ == "NegativeBinomialP" else {}
    )
    return result.predict(rows, transform=transform, **zeros)


def get_final_step(estimator: Any) -> tuple[str, Any]:
    """Return the parameter prefix and the estimator at the end of a (nested) pipeline."""
    if not hasattr(estimator, "named_steps"):
        return "", estimator
    name, step = estimator.steps[-1]
    prefix, final_step = get_final_step(step)
    return f"{name}__{prefix}", final_step


def get_wrapped_estimator(model: Any) -> Any:
    """Return the estimator inside a fitted search or threshold classifier, or None."""
    if hasattr(model, "best_estimator_"):
        return model.best_estimator_
    return getattr(model, "estimator_", None) if hasattr(model, "response_method") else None


def get_estimator_dtype(estimator: Any) -> str:
    """Return the precision of the final step's `coef_`, or "float64" if it has none."""
    coef = getattr(get_final_step(estimator)[1], "coef_", None)
    return "float64" if coef is None else get_precision(coef)


def has_default_keras_predict(model: Any) -> bool:
    """Whether `model.predict` is Keras's own, which only calls the model on batches."""
    module_name = getattr(getattr(model, "predict", None), "__module__", "")
    return module_name.startswith(("keras.", "tf_keras."))


def list_keras_input_names(model: Any) -> list[str]:
    """Return the keys of a model that takes a dictionary of inputs."""
    with suppress(AttributeError, ValueError):  # only a functional model has symbolic inputs
        return list(model.input) if isinstance(model.input, dict) else []
    return []


def get_keras_dtype(model: Any) -> str:
    if not model.built:  # calling it would create its weights
        raise InputError("it is a Keras model that has not been built or trained")
    return "float64" if any("float64" in str(w.dtype) for w in model.weights) else "float32"


@contextmanager
def preserve_torch_state(model: Any) -> Iterator[None]:
    """Put `model` in evaluation mode if it is a module, and undo what predictions change.

    A function can also call a module in training mode, whose buffers are restored afterwards.
    """
    if (torch := sys.modules.get("torch")) is None:
        yield
        return
    modules = list(model.modules()) if is_torch_module(model) else []
    modes = [module.training for module in modules]
    snapshots: dict[int, tuple[Any, Any]] = {}

    def save_buffers(module: Any, inputs: Any) -> None:
        for buffer in module.buffers(recurse=False) if module.training else ():
            snapshots.setdefault(id(buffer), (buffer, buffer.clone()))

    hook = torch.nn.modules.module.register_module_forward_pre_hook(save_buffers)
    try:
        if modules:
            with suppress(NotImplementedError):  # an exported program has a fixed mode
                model.eval()
        yield
    finally:
        hook.remove()
        for module, is_training in zip(modules, modes):
            module.training = is_training
        for buffer, values in snapshots.values():
            buffer.data.copy_(values)


def _get_float_tensor(module: Any) -> Any:
    """Return a tensor with the device and the floating-point dtype of `module`."""
    tensors = itertools.chain(module.parameters(), module.buffers())
    return next((t for t in tensors if t.is_floating_point()), sys.modules["torch"].zeros(0))


def upcast_half_module(model: Any) -> Any:
    """Return a float32 copy of a half-precision module, which has the same weights; or `model`."""
    is_half = is_torch_module(model) and _get_float_tensor(model).element_size() < 4
    return copy.deepcopy(model).float() if is_half else model


def get_torch_dtype(module: Any) -> str:
    return "float64" if _get_float_tensor(module).element_size() == 8 else "float32"


def call_with_tensor(module: Any, method: Callable[[Any], Any], rows: Any) -> Any:
    """Call `method` with `rows` on the device of `module`, and in its precision."""
    torch, tensor = sys.modules["torch"], _get_float_tensor(module)
    if is_sparse(rows):
        A = rows.tocsr()
        inputs = torch.sparse_csr_tensor(A.indptr, A.indices, A.data, A.shape)
    else:
        inputs = torch.from_numpy(rows)
    with torch.no_grad():
        return method(inputs.to(tensor.device, tensor.dtype))


@contextmanager
def record_forward_calls(model: Any) -> Iterator[list[Any]]:
    """Yield a list that grows with each call of `forward`, if `model` is a module."""
    if not is_torch_module(model):
        yield []
        return
    from unittest import mock  # slow to import

    with mock.patch.dict(vars(model), forward=mock.Mock(wraps=model.forward)) as attributes:
        yield attributes["forward"].call_args_list


def list_training_layers(model: Any) -> list[str]:
    """Return the class names of a module's layers whose output `model.eval()` would change."""
    modules = model.modules() if is_torch_module(model) else ()
    names = {type(module).__name__ for module in modules if module.training}
    return sorted(name for name in names if "Dropout" in name or "BatchNorm" in name)

"""Losses, optimisers and the trainer, against PyTorch's."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import tensel
from tensel import relax
from tensel.error import ArgumentError, ModelError
from tensel.relax.frontend import nn
from tensel.relax.training import SetupTrainer, Trainer, loss, optimizer
from tensel.runtime.native.call import NativeCode
from tensel.script import ir as I
from tensel.script import relax as R

RANDOM = np.random.default_rng(0)
X, W = (RANDOM.normal(size=shape).astype(np.float32) for shape in [(6, 4), (4, 3)])
LABELS, WEIGHTS = np.array([0, 2, 1, 1, 2, 0]), np.array([1, 2, 0.5], np.float32)


def info(array):
    return relax.TensorStructInfo(array.shape, array.dtype.name)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    ("ours", "theirs", "arrays"),
    [
        (loss.L1Loss, functional.l1_loss, [X, X[::-1].copy()]),
        (loss.MSELoss, functional.mse_loss, [X, X[::-1].copy()]),
        (loss.CrossEntropyLoss, functional.cross_entropy, [X @ W, LABELS, WEIGHTS]),
        (
            loss.CrossEntropyLoss,
            functional.cross_entropy,
            [X.reshape(2, 4, 3), LABELS.reshape(2, 3)],
        ),
        (
            lambda reduction: loss.CategoricalCrossEntropyLoss(reduction, 1),
            lambda x, y, reduction: functional.cross_entropy(
                x, y.argmax(1), ignore_index=1, reduction=reduction
            ),
            [X @ W, np.eye(3, dtype=np.int64)[LABELS]],
        ),
    ],
)
def test_losses(ours, theirs, arrays, reduction):
    found = tensel.compile(ours(reduction)(*map(info, arrays)))(*arrays)
    np.testing.assert_allclose(found, theirs(*map(torch.tensor, arrays), reduction=reduction), 1e-5)


@I.ir_module
class Backbone:
    I.module_attrs({"param_num": 2, "state_num": 2})

    @R.function
    def backbone(
        x: R.Tensor(("n", 4), "float32"),
        w: R.Tensor((4, 3), "float32"),
        gamma: R.Tensor((3,), "float32"),
        mean: R.Tensor((3,), "float32"),
        variance: R.Tensor((3,), "float32"),
    ):
        with R.dataflow():
            norm = R.nn.batch_norm(R.matmul(x, w), gamma, gamma, mean, variance, 1, center=False)
            y, new_mean, new_variance = norm[0], norm[1], norm[2]
            R.output(y, new_mean, new_variance)
        return y, new_mean, new_variance


def trainer_with(method, **options):
    batch = tensel.tir.SizeVar("batch", "int64")
    arguments = R.Tensor((batch, 3), "float32"), R.Tensor((batch,), "int64")
    module = SetupTrainer(loss.CrossEntropyLoss(), method, arguments)(Backbone)
    assert relax.analysis.well_formed(module)
    machine = relax.VirtualMachine(tensel.compile(module), tensel.cpu())
    return Trainer(module, machine, tensel.cpu(), **options)


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        (optimizer.SGD, torch.optim.SGD, {"weight_decay": 0.1}),
        (optimizer.MomentumSGD, torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
        (optimizer.Adam, torch.optim.Adam, {"betas": (0.8, 0.99), "weight_decay": 0.1}),
    ],
)
def test_steps_follow_pytorch_in_one_native_call_each(ours, theirs, options, monkeypatch):
    calls, call = [], NativeCode.call
    monkeypatch.setattr(NativeCode, "call", lambda *args: calls.append(args[1]) or call(*args))
    trainer = trainer_with(ours(0.05, **options))
    trainer.load_params({"w": W, "gamma": WEIGHTS})
    w, gamma = (torch.tensor(each, requires_grad=True) for each in (W, WEIGHTS))
    method, mean, variance = theirs([w, gamma], 0.05, **options), torch.zeros(3), torch.zeros(3)
    for rows in 6, 5, 6, 4:
        y = torch.tensor(X[:rows]) @ w
        logits = functional.batch_norm(y, None, None, gamma, training=True)
        wanted = functional.cross_entropy(logits, torch.tensor(LABELS[:rows]))
        mean, variance = mean.lerp(y.mean(0), 0.1), variance.lerp(y.var(0, False), 0.1)
        method.zero_grad(), wanted.backward(), method.step()
        assert trainer.update(X[:rows], LABELS[:rows]) == pytest.approx(wanted.item(), 1e-5)
    assert calls == ["train_step"] * 4
    with torch.no_grad():
        predicted = functional.batch_norm(torch.tensor(X) @ w, mean, variance, gamma)
    np.testing.assert_allclose(trainer.predict(X), predicted, 1e-4, 1e-5)


def test_a_failed_step_changes_nothing():
    trainer = trainer_with(optimizer.Adam(0.1), zero_init_param_state=False)
    with pytest.raises(ArgumentError, match="the parameter 'w' has no value"):
        trainer.update(X, LABELS)
    with pytest.raises(ArgumentError, match="the model has no state 'w'"):
        trainer.load_states({"w": W})
    trainer.load_params([W, WEIGHTS])
    trainer.zero_init_states()
    with pytest.raises(ArgumentError, match="target 3 is not one of 3 classes"):
        trainer.update(X, LABELS + 1)
    assert (trainer.export_params()["w"] == W).all() and not trainer.export_states()["mean"].any()


def test_adam_keeps_the_state_of_16_bit_parameters_in_float32():
    method = optimizer.Adam(0.25).init(relax.Var("x", R.Tensor((2,), "float16")))
    x, gradient = np.ones(2, np.float16), np.array([0, 1e-4], np.float16)
    (new,), _ = tensel.compile(method.get_function())([x], [gradient], method.state)
    assert new.tolist() == [1, 0.75]


def test_a_backbone_that_does_not_suit_its_loss_is_refused():
    wrong = [R.Tensor((6, 5), "float32")] * 2
    with pytest.raises(ModelError, match="the loss does not suit 'backbone'"):
        SetupTrainer(loss.MSELoss(), optimizer.SGD(1), wrong)(Backbone)
    with pytest.raises(ModelError, match="which make 2 values, not 3"):
        SetupTrainer(loss.MSELoss(), optimizer.SGD(1), wrong)(Backbone.with_attr("state_num", 1))


def test_tied_weights_stay_one_tensor_and_the_loss_may_use_the_backbones_symbols():
    class Tied(nn.Module):
        def __init__(self):
            self.table, self.head = nn.Embedding(4, 3), nn.Linear(3, 4, bias=False)
            self.head.weight = self.table.weight

        def backbone(self, ids):
            return self.head(self.table(ids)).reshape(-1, 4)

    module, _ = Tied().export_tvm({"backbone": {"ids": nn.spec.Tensor(["b", "t"], "int64")}})
    logits = module["backbone"].ret_struct_info
    arguments = logits, relax.TensorStructInfo([logits.shape[0]], "int64")
    setup = SetupTrainer(loss.CrossEntropyLoss(), optimizer.SGD(0.5), arguments)
    module = setup(module.with_attrs({"param_num": 2, "state_num": 0}))
    trainer = Trainer(module, relax.VirtualMachine(tensel.compile(module)), tensel.cpu())
    with pytest.raises(ArgumentError, match=r"'table.weight' must be .* \(4, 3\), not"):
        trainer.load_params({"table.weight": X})
    trainer.load_params({"table.weight": W})
    trainer.update(LABELS.reshape(2, 3), LABELS)
    w = torch.tensor(W, requires_grad=True)
    functional.cross_entropy(w[LABELS] @ w.T, torch.tensor(LABELS)).backward()
    for found in trainer.export_params().values():
        np.testing.assert_allclose(found, W - 0.5 * w.grad.numpy(), 1e-5)

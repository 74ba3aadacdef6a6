"""Trains a tiny model for a few steps, and saves its weights. Usage: train.py FRAMEWORK BACKEND OUTPUT_FOLDER"""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

FRAMEWORK, BACKEND = sys.argv[1:3]
OUTPUT = Path(sys.argv[3])
STEPS = 6


def make_model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.Tanh(), torch.nn.Linear(128, 64))


def make_batch(step):
    return torch.randn(8, 64, generator=torch.Generator().manual_seed(100 * step + dist.get_rank()))


def train_with_trainer():
    import transformers

    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=50, n_positions=16, n_embd=64, n_layer=2, n_head=2)
    model = transformers.GPT2LMHeadModel(config)
    texts = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(50, (64, 16))]
    arguments = transformers.TrainingArguments(
        OUTPUT / "trainer",
        use_cpu=True,
        bf16=True,
        ddp_backend=BACKEND,
        max_steps=STEPS,
        optim="sgd",
        learning_rate=0.1,
        report_to=[],
        save_strategy="no",
    )
    transformers.Trainer(model, arguments, train_dataset=texts).train()
    return model.state_dict()


def train_with_lightning():
    import lightning
    from lightning.pytorch.strategies import DDPStrategy

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = make_model()

        def training_step(self, batch):
            loss = self.model(batch).square().mean()
            self.log("loss", loss, sync_dist=True, on_epoch=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.5)

        def on_train_end(self):
            self.weights = {**self.state_dict(), "loss": self.trainer.callback_metrics["loss_epoch"]}

    module = Module()
    trainer = lightning.Trainer(
        accelerator="cpu",
        num_nodes=2,
        devices=1,
        strategy=DDPStrategy(process_group_backend=BACKEND),
        max_epochs=1,
        logger=False,
        default_root_dir=OUTPUT,
        enable_progress_bar=False,
    )
    trainer.fit(module, torch.utils.data.DataLoader(torch.randn(16 * STEPS, 64), batch_size=8))
    return module.weights


def train_with_fsdp2():
    import torch.distributed.checkpoint as checkpoint
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group(BACKEND)
    mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
    model = fully_shard(make_model(), mesh=mesh)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.5)
    for step in range(STEPS):
        optimiser.zero_grad()
        model(make_batch(step)).square().mean().backward()
        optimiser.step()
    checkpoint.save(model.state_dict(), checkpoint_id=OUTPUT / "checkpoint")
    restored = fully_shard(make_model(), mesh=mesh).state_dict()
    checkpoint.load(restored, checkpoint_id=OUTPUT / "checkpoint")
    return {name: tensor.full_tensor() for name, tensor in restored.items()}


def train_with_deepspeed():
    import deepspeed

    dist.init_process_group(BACKEND)
    model = make_model()
    config = {"train_micro_batch_size_per_gpu": 8, "zero_optimization": {"stage": 2}}
    optimiser = torch.optim.AdamW(model.parameters(), lr=0.01)
    engine = deepspeed.initialize(model=model, optimizer=optimiser, config=config)[0]
    for step in range(STEPS):
        engine.backward(engine(make_batch(step)).square().mean())
        engine.step()
    return model.state_dict()


weights = globals()[f"train_with_{FRAMEWORK}"]()
result = {"backend": str(dist.get_backend()), "node": os.environ["SLURMD_NODENAME"], "weights": weights}
torch.save(result, OUTPUT / f"rank{dist.get_rank()}.pt")

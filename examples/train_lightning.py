"""PyTorch Lightning on the site's MPI. It needs the package lightning.

hpctorch sbatch --run 'python train_lightning.py' --nodes 2 > lightning.sbatch && sbatch lightning.sbatch
"""

import os

import lightning
import torch
import torch.distributed as dist
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DataLoader, TensorDataset


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))

    def training_step(self, batch):
        inputs, target = batch
        loss = torch.nn.functional.mse_loss(self.network(inputs), target)
        self.log("loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


lightning.seed_everything(0)
inputs = torch.randn(512, 8)
dataset = TensorDataset(inputs, inputs.sin().sum(1, keepdim=True))

# Lightning must be told how many ranks Slurm has started.
ranks_on_this_node = int(os.environ["LOCAL_WORLD_SIZE"])
trainer = lightning.Trainer(
    num_nodes=int(os.environ["WORLD_SIZE"]) // ranks_on_this_node,
    devices=ranks_on_this_node,
    strategy=DDPStrategy(process_group_backend="mpi"),
    max_epochs=10,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(Regression(), DataLoader(dataset, batch_size=32))

loss = trainer.callback_metrics["loss"].item()
if trainer.is_global_zero:
    print(f"final loss {loss:.8f} on {dist.get_world_size()} ranks with {dist.get_backend()}")

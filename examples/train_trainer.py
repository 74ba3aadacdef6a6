"""Hugging Face's Trainer on the site's MPI. It teaches a tiny GPT-2 to count, and needs transformers and accelerate.

hpctorch sbatch --run 'python train_trainer.py' --nodes 2 > trainer.sbatch && sbatch trainer.sbatch
"""

import torch
import torch.distributed as dist
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

torch.manual_seed(0)
config = GPT2Config(vocab_size=50, n_positions=16, n_embd=64, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
texts = (torch.randint(50, (512, 1)) + torch.arange(16)) % 50
dataset = [{"input_ids": tokens, "labels": tokens} for tokens in texts]

arguments = TrainingArguments(
    "trainer-output",
    ddp_backend="mpi",
    use_cpu=not torch.cuda.is_available(),
    max_steps=30,
    learning_rate=0.003,
    logging_steps=5,
    save_strategy="no",
    disable_tqdm=True,
    report_to=[],
)
trainer = Trainer(GPT2LMHeadModel(config), arguments, train_dataset=dataset)
trainer.train()

# The Trainer averages each logged loss over the ranks.
losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
if trainer.is_world_process_zero():
    print(f"final loss {losses[-1]:.8f} on {dist.get_world_size()} ranks with {dist.get_backend()}")

"""Trains a LoRA adapter with Hugging Face's Trainer, on batches of many lengths."""

import tempfile

import peft
import torch
import transformers

import stepgraph

transformers.set_seed(0)
config = transformers.LlamaConfig(
    vocab_size=64, hidden_size=96, intermediate_size=256, num_hidden_layers=2, num_attention_heads=4
)
adapter = peft.LoraConfig(task_type="CAUSAL_LM", r=16, target_modules="all-linear")
model = peft.get_peft_model(transformers.LlamaForCausalLM(config), adapter)
rows = [{"input_ids": (torch.arange(12 + i % 19) + i) % 64} for i in range(960)]


def collate(batch: list[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    ids = [row["input_ids"] for row in batch]
    labels = torch.nn.utils.rnn.pad_sequence(ids, batch_first=True, padding_value=-100)
    return {"input_ids": labels.clamp(min=0), "attention_mask": labels >= 0, "labels": labels}


with tempfile.TemporaryDirectory() as folder:
    arguments = transformers.TrainingArguments(
        folder, num_train_epochs=1, learning_rate=5e-3, logging_steps=20, report_to="none"
    )
    trainer = transformers.Trainer(model, arguments, collate, rows)
    stepgraph.integrations.huggingface(trainer, pad_to=16).train()
    print(trainer.stepgraph.report())

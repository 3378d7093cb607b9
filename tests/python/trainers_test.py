"""The switches for Hugging Face's and Lightning's trainers change no result."""

import pytest
import torch
from kit import DEVICE
from torch import nn

import stepgraph


def huggingface_run(folder, switch, is_ragged, uses_lora):
    transformers = pytest.importorskip("transformers")
    transformers.set_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=32, num_hidden_layers=1, **sizes)
    model = transformers.LlamaForCausalLM(config)
    if uses_lora:
        peft = pytest.importorskip("peft")
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", r=2))

    def collate(rows):
        ids = nn.utils.rnn.pad_sequence([row["input_ids"] for row in rows], True, -100)
        return {"input_ids": ids.clamp(min=0), "attention_mask": (ids >= 0).long(), "labels": ids}

    lengths = [9 + is_ragged * (i % 7) for i in range(64)]
    rows = [{"input_ids": (torch.arange(n) * 5 + i) % 32} for i, n in enumerate(lengths)]
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=12,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2 if is_ragged else 1,
        gradient_checkpointing=uses_lora,
        learning_rate=0.01,
        logging_steps=2,
        eval_strategy="steps",
        eval_steps=8,
        save_steps=8,
        report_to="none",
        disable_tqdm=True,
        use_cpu=DEVICE == "cpu",
    )
    trainer = switch(transformers.Trainer(model, arguments, collate, rows, rows[:4]))
    trainer.train()
    keys = ("loss", "eval_loss", "grad_norm")
    return trainer, [row[key] for row in trainer.state.log_history for key in keys if key in row]


@pytest.mark.parametrize(("is_ragged", "uses_lora"), [(True, False), (False, True)])
def test_huggingface(tmp_path, is_ragged, uses_lora):
    def switch(trainer):
        return stepgraph.integrations.huggingface(trainer, pad_to=16 if is_ragged else None)

    _, expected = huggingface_run(tmp_path / "eager", lambda it: it, is_ragged, uses_lora)
    trainer, logged = huggingface_run(tmp_path / "step", switch, is_ragged, uses_lora)
    assert len(logged) == 14 and logged == pytest.approx(expected, rel=1e-3)
    assert trainer.stepgraph.report().replays >= 6, str(trainer.stepgraph.report())
    assert (tmp_path / "step/checkpoint-8/optimizer.pt").exists()


def test_a_trainer_whose_hook_has_moved_is_refused(monkeypatch):
    transformers = pytest.importorskip("transformers")
    monkeypatch.setattr(transformers.Trainer, "training_step", lambda self, batch: None)
    with pytest.raises(stepgraph.UsageError, match=r"transformers \S+ has \(batch\)"):
        stepgraph.integrations.huggingface(object.__new__(transformers.Trainer))
    for switch in (stepgraph.integrations.huggingface, stepgraph.integrations.lightning):
        with pytest.raises(stepgraph.UsageError, match="expected a"):
            switch(nn.ReLU())


def lightning_run(switch, precision):
    lightning = pytest.importorskip("lightning")
    import torchmetrics

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(6, 8), nn.Dropout(0.2), nn.Linear(8, 3))
            self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3)

        def training_step(self, batch, batch_idx):
            logits = self.layers(batch[0])
            loss = nn.functional.cross_entropy(logits, batch[1])
            self.log_dict({"loss": loss, "hits": self.accuracy(logits, batch[1])}, on_epoch=True)
            self.log("so far", self.accuracy.compute(), on_epoch=True)
            return {"loss": loss}

        def validation_step(self, batch, batch_idx):
            self.log("check", self.layers(batch[0]).mean())

        def configure_optimizers(self):
            optimizer = torch.optim.AdamW(self.parameters())
            schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=20)
            return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    torch.manual_seed(0)
    data = torch.utils.data.TensorDataset(torch.randn(44, 6), torch.randint(3, (44,)))
    loader, model = torch.utils.data.DataLoader(data, 4), Classifier()
    trainer = lightning.Trainer(
        accelerator=DEVICE,
        devices=1,
        max_epochs=2,
        precision=precision,
        accumulate_grad_batches=2,
        gradient_clip_val=0.5,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    switch(trainer).fit(model, loader, loader)
    return trainer, [model.state_dict(), dict(trainer.callback_metrics), model.accuracy.compute()]


@pytest.mark.parametrize(
    "precision", ["bf16-mixed", pytest.param("16-mixed", marks=pytest.mark.cuda)]
)
def test_lightning(precision):
    _, expected = lightning_run(lambda trainer: trainer, precision)
    trainer, outcome = lightning_run(stepgraph.integrations.lightning, precision)
    torch.testing.assert_close(outcome, expected)
    assert trainer.stepgraph.report().replays >= 12, str(trainer.stepgraph.report())

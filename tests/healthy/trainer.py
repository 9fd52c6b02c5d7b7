"""A small BERT, trained by the Trainer of transformers with its usual settings."""

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

config = BertConfig(
    vocab_size=1000, hidden_size=128, num_hidden_layers=2, num_attention_heads=2, intermediate_size=256
)
data = [{"input_ids": torch.randint(1000, (32,)), "labels": n % 2} for n in range(480)]
arguments = TrainingArguments("out", per_device_train_batch_size=16, num_train_epochs=1, save_strategy="no")
Trainer(BertForSequenceClassification(config), arguments, train_dataset=data).train()

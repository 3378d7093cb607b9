"""Samples from the model that was exported to tuned/. See docs/fine-tuning.md."""

from transformers import AutoTokenizer, GPT2LMHeadModel

tokenizer = AutoTokenizer.from_pretrained("tuned")
model = GPT2LMHeadModel.from_pretrained("tuned")
prompt = tokenizer("It was late, and", return_tensors="pt")
print(tokenizer.decode(model.generate(**prompt, max_new_tokens=50, do_sample=True)[0]))

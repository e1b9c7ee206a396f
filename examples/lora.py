"""Three sites tune one LoRA adapter on a small pretrained text model, and send only the adapter.

    pip install transformers peft
    python examples/lora.py FOLDER 1       at the first site, and with 2 and 3 at the others
    mpcfed coordinator FOLDER              at the coordinator

The task is to route a patient's message to a department. The messages are made up, and each site
has those of one department alone, so no site could learn the task by itself.
"""

import json
import sys
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import mpcfed

MODEL, ROUNDS = "sentence-transformers/all-MiniLM-L6-v2", 12
COMPLAINTS = (
    ("chest pain", "a racing pulse", "high blood pressure", "a heart murmur", "palpitations"),
    ("an itchy rash", "dry skin", "a mole that bleeds", "red blotches", "eczema"),
    ("a sprained ankle", "a stiff knee", "a broken wrist", "a sore hip", "a swollen elbow"),
)
TRAINING = "I have {}.", "My son has {} again.", "Can I be seen for {}?"
HELD_OUT = ("Since Monday my mother has had {}.",)


def batch(tokenizer, department, forms):
    texts = [form.format(complaint) for form in forms for complaint in COMPLAINTS[department]]
    labels = torch.full((len(texts),), department)
    return {**tokenizer(texts, padding=True, return_tensors="pt"), "labels": labels}


def make_model():
    torch.manual_seed(0)  # every site must begin from the same adapter and head
    base = AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=len(COMPLAINTS))
    # With A frozen, the average of the sites' B is exactly the average of their changes, B @ A.
    model = get_peft_model(base, LoraConfig(task_type="SEQ_CLS", r=8, lora_alpha=16))
    for name, parameter in model.named_parameters():
        parameter.requires_grad &= "lora_A" not in name
    return model


def adapter_of(model):
    return get_peft_model_state_dict(model, save_embedding_layers=False)


def main(folder, model, training, held_out):
    optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.5)
    with mpcfed.connect(folder, weight=len(training["labels"])) as federation:
        _, latest = federation.resume(adapter=adapter_of(model))
        if "adapter" in latest:
            set_peft_model_state_dict(model, latest["adapter"])
        for _ in federation.rounds(ROUNDS):
            model.train()(**training).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            adapter = federation.average(adapter_of(model), name="adapter")
            set_peft_model_state_dict(model, adapter)
        with torch.no_grad():
            hits = model.eval()(**held_out).logits.argmax(dim=1) == held_out["labels"]
        right, rows = latest.get("score") or federation.sum((hits.sum(), len(hits)), name="score")
    model.save_pretrained(Path(folder, "adapter"), save_embedding_layers=False)
    return float(right / rows)


if __name__ == "__main__":
    tokenizer, department = AutoTokenizer.from_pretrained(MODEL), int(sys.argv[2]) - 1
    data = (batch(tokenizer, department, forms) for forms in (TRAINING, HELD_OUT))
    print(json.dumps({"accuracy": main(sys.argv[1], make_model(), *data)}))

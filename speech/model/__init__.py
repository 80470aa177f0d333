"""`Model`, a whole phone recogniser, and the checkpoints and run folders that store one.

model.py           `Model`: features, network and decoder together, and `Ensemble`. Start here.
checkpoint.py      save and load checkpoints, and load state dicts that other programs saved
migrations.py      convert a checkpoint of an older format
run_folder.py      the files that one training run writes
factory.py         build a network by its name, with or without trained weights
finetuning.py      train a pretrained encoder together with the network
differentiable.py  a trained model as a torch module, for use in other training code
ready/             the trained models that are installed with the package
"""

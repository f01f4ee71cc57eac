"""Search on a GPU. PyTorch holds and multiplies the arrays; Triton scans codes and scores rows.

Every matrix product of PyTorch's is in float64. An A100 or H100 is rated as fast at that as at true
float32, and neither a program's TF32 setting nor its autocast can then change a result.
"""

from alsh.support.checks import optional

optional("torch", "gpu")
optional("triton", "gpu")

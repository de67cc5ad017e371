"""Fused-window attention as its description reads: one window at a time."""

import math

import torch


def literal_attention(layer, tokens, frames, cls_only=False):
    size, stride, keys = layer.windows.size, layer.windows.stride, layer.windows.keys
    fringe = (keys - size) // 2
    relative, from_cls, to_cls, itself = layer.position_bias.split(layer.windows.bias_sizes, 1)
    count = max(0, math.ceil((frames - size) / stride)) + 1
    assert tokens.shape[1] == frames + count

    def heads(x):
        return x.unflatten(-1, (layer.heads, layer.head_size)).transpose(1, 2)

    total = torch.zeros_like(tokens)
    holders = tokens.new_zeros(tokens.shape[1], 1)
    for window in range(count):
        start = window * stride
        cls = torch.tensor([frames + window])
        query_frames = torch.arange(start, min(start + size, frames))
        key_frames = torch.arange(max(0, start - fringe), min(start + size + fringe, frames))
        rows, columns = torch.cat([cls, query_frames]), torch.cat([cls, key_frames])
        to_q, to_k, to_v = layer.qkv.weight.chunk(3)
        q = heads(tokens[:, rows] @ to_q.T)
        k, v = heads(tokens[:, columns] @ to_k.T), heads(tokens[:, columns] @ to_v.T)

        cls_row = torch.cat([itself, from_cls[:, key_frames - start + fringe]], 1)[:, None]
        between = relative[:, key_frames - query_frames[:, None] + fringe + size - 1]
        frame_rows = torch.cat([to_cls[:, query_frames - start, None], between], 2)
        scores = q @ k.mT / math.sqrt(layer.head_size) + torch.cat([cls_row, frame_rows], 1)

        out = layer.project((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))
        total = total.index_add(1, rows.to(total.device), out.to(total))
        holders[rows] += 1
    return (total / holders)[:, frames if cls_only else 0 :]

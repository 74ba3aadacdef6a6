int torch_stub;

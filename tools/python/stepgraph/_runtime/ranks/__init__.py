"""What a step with collectives needs: ranks that agree, and DDP and FSDP2 made capturable."""

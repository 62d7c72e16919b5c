"""What users do on a cloud, from the command to a job's output on a real sshd host."""

"""How an agent and the service talk. They use three files in the host's workspace, so either can outlive the other.

- The spool is a file to which the agent appends its events and the job's output (reporter.py).
- The doorbell is a FIFO, that is, a pipe with a name on the disk. The agent writes a byte to it, or rings,
  when the spool has grown. When no process has it open for writing any more, the host is gone.
- The orders are a second FIFO, in which each byte is an order from the service, such as to stop (orders.py).

connection.py and liveness.py are the other end of these. They run in the service, or in a Ray actor.
"""

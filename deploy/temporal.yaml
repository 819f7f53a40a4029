# Temporal's dynamic configuration. These two take most of the queue polling out of a step.
system.enableActivityEagerExecution:
  - value: true
history.transferProcessorMaxPollRPS:
  - value: 1000

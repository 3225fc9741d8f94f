# The model servers behind compose's router, which reads this file again when it changes.
# These four exist only in the demo profile. Put yours in their place, such as http://gpu-1:8000.
workers:
  - dns+http://demo.test:8101
  - dns+http://demo.test:8102
  - dns+http://demo.test:8103
  - dns+http://demo.test:8104

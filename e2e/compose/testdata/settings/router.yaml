workers:
  - dns+http://demo.test:8101
  - dns+http://demo.test:8102
  - dns+http://demo.test:8103
  - dns+http://demo.test:8104

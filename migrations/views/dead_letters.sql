CREATE OR REPLACE VIEW gpuyard.dead_letters AS
SELECT
    time,
    subject,
    reason,
    encode(payload, 'escape') AS payload,
    content_type,
    octet_length(payload)::bigint AS payload_bytes
FROM gpuyard_store.dead_letters;

CALL gpuyard_store.describe_view(
    'dead_letters',
    'Messages that could not be stored, each whole and with its reason.',
    'time', 'When the recorder set it aside.',
    'subject', 'The NATS subject that it came on.',
    'reason', 'Why it could not be stored.',
    'payload', 'The body as escaped text. decode(payload, ''escape'') gives the exact bytes.',
    'content_type', 'The message''s Content-Type header, if it had one.',
    'payload_bytes', 'The body''s size.'
);

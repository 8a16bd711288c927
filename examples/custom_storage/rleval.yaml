# Every dataset of this run is written and read by the functions in contacts.py.
name: custom-storage
env: {id: CartPole-v1, wrappers: ["contacts:ReportContacts"]}

storage: {writer: "contacts:write", reader: "contacts:read"}

collect:
  policy: {source: "contacts:coin", output: probs}
  duration: 200

policies:
  - {source: "contacts:coin", output: probs}

metrics:
  - {name: impact, function: "contacts:impact"}

ope:

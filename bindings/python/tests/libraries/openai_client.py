# in doubt: openai.resources.chat.completions.completions.Completions.create
import os

import openai

client = openai.OpenAI(api_key="sk-secret", base_url=os.environ["SITE"] + "/openai", max_retries=0)


def ask(question):
    messages = [{"role": "user", "content": question}]
    return client.chat.completions.create(model="m", messages=messages).choices[0].message.content


print(ask("hello"))
try:
    ask("too much")
except openai.RateLimitError as error:
    print(error.status_code, error.code)
messages = [{"role": "user", "content": "in parts"}]
for chunk in client.chat.completions.create(model="m", messages=messages, stream=True):
    print(chunk.choices[0].delta.content)
print([file.id for file in client.files.list()])

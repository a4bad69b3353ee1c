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
print([file.id for file in client.files.list()])

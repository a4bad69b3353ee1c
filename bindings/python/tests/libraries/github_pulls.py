import os

from github import Auth, Github

options = {"seconds_between_requests": 0, "seconds_between_writes": 0, "per_page": 2}
github = Github(auth=Auth.Token("secret"), base_url=os.environ["SITE"] + "/github", **options)
for pull in github.get_repo("acme/tool").get_pulls(state="open"):
    if pull.number == 1:
        print(pull.additions)
    pull.edit(state="closed")
    print(pull.number, pull.state)

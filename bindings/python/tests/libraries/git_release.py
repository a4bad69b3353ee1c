# in doubt: git.cmd.Git.__getattr__.<locals>.<lambda> git.repo.base.Repo.create_head
import git

repo = git.Repo.init("docs")
repo.git.update_environment(
    GIT_AUTHOR_DATE="2024-01-01T00:00Z", GIT_COMMITTER_DATE="2024-01-01T00:00Z"
)
repo.git.config("user.name", "Ana")
repo.git.config("user.email", "ana@example.com")
repo.git.add("readme.txt")
if repo.is_dirty():
    repo.git.commit("-m", "Release")
print(repo.head.commit.message, repo.head.commit.committed_date, repo.create_head("next").name)
print(sorted(repo.untracked_files))
